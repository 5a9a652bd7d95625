"""What shows runs to people.

`formats`, `descriptions` and `commands` only make text, so the inspector and the diagrams share them. The rest print,
all through `terminal`.
"""
