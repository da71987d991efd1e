"""One vote over the samples of several runs."""
