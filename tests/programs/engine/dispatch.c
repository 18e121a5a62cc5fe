/* Jump tables, computed gotos, tail calls, tiny functions and cold parts. */
#include "driver.h"

__attribute__((noinline)) static int tiny(int x) { return x; }
__attribute__((noinline)) static int twice(int x) { return x > 200 ? x : 2 * x; }
static int (*volatile functions[])(int) = {tiny, twice};
__attribute__((noinline)) static int tail(int x) { return functions[x & 1](x); }
__attribute__((noinline, cold)) static void rare(int x) { printf("rare %d\n", x); }

__attribute__((noinline)) static int cases(int x, int total) {
  switch (x % 11) {
  case 0: total += 3; __attribute__((fallthrough));
  case 1: total ^= x; __attribute__((fallthrough));
  case 2: if (total & 4) total = tiny(total) + 1; break;
  case 3: total = tail(x) + total; break;
  case 4: rare(x); if (total > 50) rare(total); total -= 2; break;
  case 5: total *= 3; __attribute__((fallthrough));
  case 6: if (x > 99) total /= 2; break;
  case 8: total = -total; break;
  case 9: total += 17; break;
  }
  return total % 1000;
}

__attribute__((noinline)) static int threaded(const unsigned char *code) {
  static void *const operations[] = {&&stop, &&add, &&flip, &&skip};
  int total = 0;
#define NEXT goto *operations[*code ? 1 + *code % 3 : 0]
  NEXT;
add: total += *code++; if (total > 300) total -= 7; NEXT;
flip: total ^= *code++; NEXT;
skip: if (*code++ > 99) total++; NEXT;
stop: return total;
}

/* A jump through memory on the stack, with no register free. */
__attribute__((noinline)) static long crowded(long x) {
  __asm__("lea -256(%%rsp), %%rsp\n lea 1f(%%rip), %%r10\n mov %%r10, 8(%%rsp)\n mov %0, %%r10\n mov %0, %%r11\n"
          "cmp $100, %0\n jmp *8(%%rsp)\n ud2\n1: lea 256(%%rsp), %%rsp\n jb 2f\n add %%r10, %0\n2: add %%r11, %0"
          : "+r"(x) : : "r10", "r11", "cc");
  return x;
}

static int run(const unsigned char *input, size_t size) {
  int total = 0;
  for (size_t i = 0; i < size; i++) printf("%d %ld\n", total = cases(input[i], total), crowded(input[i]));
  printf("%d\n", threaded(input));
  return total & 3;
}
