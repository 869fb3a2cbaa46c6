"""Looking inside a fitted forest: importances, feature selection, explanations and quantiles."""
