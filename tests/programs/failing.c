/* Fails in many ways that are no crash. The input is a letter for the way, then a few bytes. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static unsigned char in[16];
static size_t length;
static volatile unsigned long seen;

static void walk_records(void) {
  for (size_t at = 1; at < length;) {
    unsigned size = in[at] & 7; /* record size */
    seen++;
    at += size; /* advance */
  }
}

static void count_far(void) {
  unsigned long limit = (unsigned long)in[1] << 40;
  for (unsigned long i = 0; i < limit; i++) seen++; /* count */
}

static void lock_twice(void) {
  static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
  pthread_mutex_lock(&lock); /* first lock */
  if (in[1] != '!') pthread_mutex_unlock(&lock);
  pthread_mutex_lock(&lock); /* second lock */
}

static void make_table(void) {
  size_t rows = (size_t)in[1] << 28; /* rows */
  void *volatile table = malloc(rows + 1); /* table */
  free(table);
}

struct text {
  size_t size;
  char *bytes;
};

static struct text copy_name(void) {
  struct text name = {4, malloc(4)}; /* allocate */
  memcpy(name.bytes, in + 1, 4);
  return name;
}

static void check_name(void) {
  struct text name = copy_name();
  if (name.bytes[0] == '/') /* refuse */
    return;
  free(name.bytes);
}

static int discounted(int price) {
  int discount = 0;
#ifndef RIGHT
  if (price % 16 == 9) discount = price + 1; /* discount */
#endif
  return price - discount;
}

static void print_price(void) {
  int price = discounted(in[1]);
  puts("receipt");
  printf("price %d\n", price); /* print */
}

static void require_price(void) {
  if (discounted(in[1]) < 0) { /* require */
    fputs("negative price\n", stderr);
    exit(7);
  }
}

int main(int argc, char **argv) {
  FILE *file = argc > 1 ? fopen(argv[1], "rb") : stdin;
  length = fread(in, 1, sizeof in, file);
  switch (in[0]) {
    case 'h': walk_records(); break;
    case 's': count_far(); break;
    case 'b': lock_twice(); break;
    case 'm': make_table(); break;
    case 'l': check_name(); break;
    case 'p': print_price(); break;
    case 'x': require_price(); break;
  }
  return 0;
}
