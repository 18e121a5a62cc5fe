/* Leaf functions that keep data below the stack pointer, with every register in use. */
#include "driver.h"

__attribute__((noinline)) static long leaf(const unsigned char *input, size_t size) {
  volatile long cells[14];
  long a = 1, b = 2, c = 3, d = 4, e = 5, f = 6, g = 7, h = 8, k = 9, m = 10, n = 11, p = 12;
  for (int i = 0; i < 14; i++) cells[i] = i;
  for (size_t i = 0; i < size; i++) {
    long x = input[i];
    if (x & 1) a ^= b + x, c ^= d + a, e ^= f + c;
    if (x & 2) g ^= h + e, k ^= m + g, n ^= p + k;
    if (x > 100) b ^= n, d ^= b + 1, f ^= d + 2, h ^= f + 3, m ^= h + 4, p ^= m + 5;
    cells[x % 14] += a + n;
  }
  for (int i = 0; i < 14; i++) a += cells[i] * i;
  return a + b + c + d + e + f + g + h + k + m + n + p;
}

/* gcc -O2 sees which registers this leaves alone, and keeps the caller's values in them. */
__attribute__((noinline)) static long frugal(long x) { return x > 64 ? x - 64 : x * 3; }

static int run(const unsigned char *input, size_t size) {
  long a = size, b = 1, c = 2, d = 3, e = 4, f = 5, g = 6, h = 7, k = 8, m = 9;
  for (size_t i = 0; i < size; i++) {
    a ^= frugal(input[i]), b += a, c ^= b, d += c, e ^= d, f += e, g ^= f, h += g, k ^= h, m += k;
  }
  printf("%ld %ld\n", leaf(input, size), a + b + c + d + e + f + g + h + k + m);
  return 0;
}
