file: src/a.c
method: "ns::f(int, char const*)"
startline: 7
confidence: 0.50
graph: |
  digraph { a -> b }
---
---
file: é.c
line: -1
calls: &calls [a, 2, {k: .nan}]
again: *calls
'odd key': !!str true
