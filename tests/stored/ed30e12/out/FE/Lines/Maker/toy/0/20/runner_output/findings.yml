file: toy.c
startline: 18
---
file: toy.c
startline: 8
pattern: a check is missing
