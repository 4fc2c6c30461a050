"""Design spaces, sweeps over them, and Pareto fronts."""
