"""VGG9-BNTT as other tools compute it, with our tensors: from input [T or 1, B, C, H, W] to logits."""
