"""What runs the experiments, keeps their results and puts them into the docs."""
