"""The built-in methods. A file here is found by its name, and uses nothing but `fedspike.plugin`."""
