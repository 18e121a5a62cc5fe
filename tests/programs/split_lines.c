/* Has what made rankings from outside differ from the built-in ones: a line with several blocks,
   lines that tie, inlined code, code after the fault, and code that only other crashes run. */
#include <stdio.h>

static int table[4];

static inline __attribute__((always_inline)) int *find(int slot) {
    return slot < 4 ? &table[slot] : NULL;
}

#define PAIR(a, b) static int a(int x) { return x + 1; } static int b(int x) { return x + 2; }
PAIR(first, second)

int main(int argc, char **argv) {
    FILE *file = fopen(argv[argc - 1], "rb");
    int kind = getc(file), slot = getc(file) & 7, sum = 0;
    for (int round = 0; round < slot; round++)
        sum += second(round);
    if (kind == 'b')
        sum = first(sum);
    if (kind == 'a' || kind == 'b') sum += *find(slot); else sum--;
    sum++;
    return sum < -1;
}
