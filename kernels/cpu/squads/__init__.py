"""Split small nodes LANES at a time. A *squad* is that many nodes of about one size, one in each lane.

One small node cannot fill a vector, and each of its steps waits for the last. A squad does the same steps for all:

           lane 0   lane 1   lane 2 ...
tile[0]    row 0    row 0    row 0          A *tile* holds a vector for each row: its weights, say, or its codes.
tile[1]    row 1    row 1    row 1
tile[2]    row 2    (row 0)  row 2          A shorter node repeats its first row, which adds nothing to sums.
"""
