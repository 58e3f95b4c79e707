"""Orders the steps of a plan and packs its buffers into one arena.

`arena` is the way in, and the only module that knows kernels and tensors. It calls three others:

- `order` picks the order of the steps. It improves a `timeline` one `stretch` at a time.
- `packer` picks the offsets. It states a `problem`, packs it greedily on a `skyline`, and where that is not
  enough starts a `search`, whose state is in `sections`.
- `overlap` checks the result.
"""
