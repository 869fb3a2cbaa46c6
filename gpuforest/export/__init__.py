"""A fitted forest in other libraries' forms: scikit-learn, ONNX and Treelite. Each module loads its own library."""
