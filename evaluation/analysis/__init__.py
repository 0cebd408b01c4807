"""From a table of runs to intervals, the Pareto front and a recommendation."""
