"""What each row adds to a plane's objective. A loss is one file, and the solvers know none."""
