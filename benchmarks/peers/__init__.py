"""VGG9-BNTT as other tools compute it. Each takes our network's tensors, and maps input [T or 1, B, C, H, W] to logits."""
