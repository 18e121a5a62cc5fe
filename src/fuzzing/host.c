/* The program into which the `rewrite` target puts its bytes, as the code of `body`. The
   parameters stay in their registers throughout, so that the code has variables to name. */

struct node {
    struct node *next;
    int value;
    unsigned low : 3, high : 9;
    union {
        short halves[4];
        double real;
    };
    enum { LEAF, INNER } kind;
};

void body(struct node *node, const char *text, int index, unsigned long count) {
    __asm__ volatile(".fill 1024, 1, 0xcc" : : "D"(node), "S"(text), "d"(index), "c"(count));
}
