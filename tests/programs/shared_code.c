/* Pairs of bugs that have code in common but need a repair each, and single bugs that crash in
 * several ways. Input: a letter for the bug, a letter for the way to its crash, and a number.
 * Built with -fsanitize=address. */
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define APART __attribute__((noinline))

volatile int sink;

/* A lookup whose null result is documented, and a member that may be null. */

static int slots[4];
APART int *lookup(int key) { return key < 4 ? &slots[key] : NULL; }
APART void set(int key) { *lookup(key) = 1; }
APART void get(int key) { sink = *lookup(key); }

struct session {
  int *user;
};
APART void log_out(struct session *session) { session->user = NULL; }
APART void greet(struct session *session) { sink = *session->user; }
APART void promote(struct session *session) { *session->user = 1; }

/* A number that has passed only a test for the end of the file and for ASCII. */

int colours[8], fonts[8], sizes[8];
APART void colour(int n) { sink = colours[n]; }
APART void font(int n) { sink = fonts[n]; }
APART void get_size(int n) { sink = sizes[n]; }
APART void set_size(int n) { sizes[n] = 1; }
APART void mean(int n) { sink = sink / n; }
APART void wrap(int n) { sink = sink % n; }

/* An allocator and a destructor. */

struct buffer {
  char *bytes;
};
APART void reserve(struct buffer *buffer, int size) { buffer->bytes = malloc(size); }
APART void put(struct buffer *buffer, int at) { buffer->bytes[at] = 1; }
APART void clear(struct buffer *buffer) { free(buffer->bytes), sink++; }
APART void quote(struct buffer *buffer, int n) { reserve(buffer, n + 1), put(buffer, n + 1), sink++; }
APART void widen(struct buffer *buffer, int n) { reserve(buffer, n + 2), put(buffer, n + 3), sink--; }
APART void cancel(struct buffer *buffer) { clear(buffer), put(buffer, 0), sink++; }
APART void restart(struct buffer *buffer) { clear(buffer), put(buffer, 1), sink--; }

/* Two bad states that one function trips over, with the very same stack. */

int mode, depth, modes[8];
APART void enter_bold(void) { mode = 8; }
APART void enter_italic(void) { mode = 9; }
APART void draw(void) { sink = modes[mode]; }
APART void close_list(void) { depth -= 1; }
APART void close_table(void) { depth -= 2; }
APART void validate(void) { assert(depth >= 0); }

/* Two endless recursions through one dispatcher. */

APART int evaluate(int bug);
APART int expand(int bug) { return evaluate(bug) ^ sink; }
APART int include(int bug) { return evaluate(bug) - sink; }
APART int evaluate(int bug) { return bug == 'S' ? expand(bug) ^ sink : bug == 'T' ? include(bug) - sink : 0; }

/* One loop that runs past the end of a string, since strchr finds the terminator too. */

char *end;
APART void skip_number(char *cursor) {
  while (strchr("0123456789", *cursor))
    cursor++;
  end = cursor;
}
APART void read_key(char *text) { skip_number(text), sink++; }
APART void read_value(char *text) { skip_number(strchr(text, '2')), sink--; }

int main(int argc, char **argv) {
  FILE *file = argc > 1 ? fopen(argv[1], "rb") : stdin;
  int bug = fgetc(file), way = fgetc(file), n = fgetc(file);
  if (n < 0 || n > 127)
    return 1;
  struct session *session = malloc(sizeof *session);
  struct buffer *buffer = malloc(sizeof *buffer);
  char *text = strdup("123");
  log_out(session);
  reserve(buffer, 8);
  switch (bug) {
  case 'A': set(n); break;
  case 'B': get(n); break;
  case 'C': greet(session); break;
  case 'D': promote(session); break;
  case 'E': colour(n); break;
  case 'F': font(n); break;
  case 'G': get_size(n); break;
  case 'H': set_size(n); break;
  case 'I': mean(n); break;
  case 'J': wrap(n); break;
  case 'K': quote(buffer, n); break;
  case 'L': widen(buffer, n); break;
  case 'M': cancel(buffer); break;
  case 'N': restart(buffer); break;
  case 'O': enter_bold(); break;
  case 'P': enter_italic(); break;
  case 'Q': close_list(); break;
  case 'R': close_table(); break;
  case 'S':
  case 'T': sink = evaluate(bug); break;
  case 'U': way == 'a' ? read_key(text) : read_value(text); break;
  }
  draw();
  validate();
  return 0;
}
