"""Tables, plots and progress. This layer sees only labelled arrays."""
