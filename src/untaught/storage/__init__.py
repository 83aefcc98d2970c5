"""The file format. It names no model: each declares what is kept of it, as `_saved = Schema(...)`.

model  <->  tree of plain values  <->  JSON and arrays  <->  .npz
     models.py                 values.py            archive.py
"""
