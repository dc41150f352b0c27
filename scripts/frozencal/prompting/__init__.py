"""CoOp and CalShift on a frozen CLIP text tower."""
