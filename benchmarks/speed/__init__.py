"""How fast fedspike trains and predicts, beside other tools."""
