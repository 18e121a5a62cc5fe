/* Each comment lists what its line must have names for. Nothing here is run.
   "if" is a branch's condition, either way; "value" is a site; "through" is an access's pointer.
   A "~" marks what an optimiser need not keep, and a "^" what only an optimiser makes. */
#include <stdbool.h>
#include <stddef.h>
#include <string.h>

enum token { TOKEN_WORD, TOKEN_NUMBER, TOKEN_END = 7 };
struct size { short width; unsigned short depth; };
struct node {
  struct node *next;
  int x;
  unsigned flags;
  unsigned low : 3, high : 4;
  enum token token;
  struct size size;
  bool done;
  union { int number; unsigned code; } as;
  struct { long inner; };
  int slots[6];
  int (*visit)(int);
};

int total;
long table[16];
struct node root;
static volatile int sink;

#define APART __attribute__((noinline))
APART void hit(void) { sink = 1; }
APART void escape(void *p) { __asm__ volatile("" : : "r"(p) : "memory"); }
APART struct node *lookup(void) { return sink ? &root : NULL; }

void scalars(int i, int n, unsigned flags, const char *s) {
  if (i >= n) hit();                    // if i >= n
  if (flags & 4) hit();                 // if (flags & 4) != 0
  if (flags & 0x800) hit();             // if (flags & 0x800) != 0
  if (s == NULL) return;                // if s == NULL
  if (*s == 'a') hit();                 // if *s == 'a'; through s
  if (s[i] == '\n') hit();              // if s[i] == '\n'
  if (n == -1) hit();                   // if n == -1
  if (strcmp(s, s + n) == 0) hit();     // if strcmp() == 0
  if (lookup() == NULL) hit();          // if lookup() == NULL
  total = n + 1;                        // value total; value ~n + 1
}

void members(struct node *p, long i) {
  if (p->next == NULL) hit();           // if p->next == NULL
  if (p->next->x == 4) hit();           // if p->next->x == 4; through p->next
  if (p->size.depth == 16) hit();       // if p->size.depth == 16
  if (p->flags & 0x400) hit();          // if (p->flags & 0x400) != 0
  if (p->high) hit();                   // if p->high != 0
  if (p->low == 5) hit();               // if p->low == 5
  if (p->token == TOKEN_END) hit();     // if p->token == TOKEN_END; value p->token
  if (p->done) hit();                   // if p->done
  if (p->as.code == 3) hit();           // if p->as == 3
  if (p->inner == 9) hit();             // if p->inner == 9
  if (p->slots[i] == 2) hit();          // if p->slots[i] == 2
  if (p->visit(1) == 6) hit();          // if p->visit() == 6
  p->next->size.width = (short)i;       // value p->next->size.width; through p->next
}

void globals(long i) {
  static int calls;
  if (++calls == 3) hit();              // value calls
  if (total == 5) hit();                // if total == 5
  if (table[i] == 8) hit();             // if table[i] == 8; through table
  if (root.size.width == -2) hit();     // if root.size.width == -2
}

void locals(long i) {
  int count;
  char buffer[24];
  struct size size;
  escape(&count), escape(buffer), escape(&size);
  if (count == 4) hit();                // if count == 4
  if (buffer[i] == 'x') hit();          // if ~buffer[i] == 'x'; through buffer
  if (size.depth == 2) hit();           // if size.depth == 2
  {
    int first = sink;
    hit();
    if (first == 1) hit();              // if first == 1
  }
  {
    int second = sink;
    hit();
    if (second == 2) hit();             // if second == 2
  }
}

static inline __attribute__((always_inline)) void inlined(struct node *item) {
  if (item->x == 11) hit();             // if ~item->x == 11
}

void inlining(struct node *p) {
  inlined(p->next);
  hit();
}

void ranges(char c, int n) {
  if (c >= 'a' && c <= 'f') hit();      // if ^c >= 'a' && c <= 'f'
  if ((unsigned)n > 9) hit();           // if ~(unsigned)n > 9
}

int stale(struct node *p) {
  int old = p->x;
  p->x = sink;
  if (old == 5) hit();                  // if old == 5
  return p->x;
}

void casts(void *opaque, struct size *small) {
  if (((struct node *)opaque)->x == 1) hit();  // nameless
  if (((struct node *)small)->x == 2) hit();   // nameless
}

int main(void) { return 0; }
