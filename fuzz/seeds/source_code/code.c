if (p->size[i] > f(a, "),\"") && '"' != c) return é; /* one
two */ x++; // three
