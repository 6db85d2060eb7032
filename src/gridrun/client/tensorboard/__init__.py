"""Shows Experiments in TensorBoard, through a log folder that is kept current."""
