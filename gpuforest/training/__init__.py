"""From a table and its targets to a forest: encode, plan, then grow batches of trees on a device."""
