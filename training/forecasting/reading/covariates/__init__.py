"""The extra columns that `data.covariates` names: from tables to rows, and from rows to each symbol's columns."""
