from links import bundle_on_offer, link, node_in_thread  # noqa: F401
