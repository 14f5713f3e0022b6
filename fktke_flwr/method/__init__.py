"""FKT-KE on tensors, with no Flower and no files. docs/method.md follows the same order.

A client makes a summary (`summaries`, `release`) and turns it into claims (`probes`, `claims`). A
peer decodes and screens those (`probes`, `screening`), and `learning` fits a `classifier` to the
`posterior`, with `kernel_ridge` for public texts and `calibration` on its own examples.
"""
