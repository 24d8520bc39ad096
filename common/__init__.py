"""What clients and servers both need. Nothing here imports Flower or Ray."""
