"""Which samples are held out, and which client holds each of the others."""
