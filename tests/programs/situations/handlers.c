/* A program that fails through handlers of its own. The input's first letter picks the failure. */
#include <assert.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

/* Optimised builds are tested with the handlers inlined too. */
#ifndef HANDLER
#define HANDLER __attribute__((noinline))
#endif

__attribute__((noinline)) static void leave(int code) {
  if (code != 0) abort();
  exit(code);
}

__attribute__((noinline, noreturn)) static void report(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  vfprintf(stderr, format, arguments);
  va_end(arguments);
  leave(3);
  for (;;) {}
}

HANDLER static void die(const char *message) {
  fputs(message, stderr);
  abort();
}

HANDLER static void require(int condition, const char *message) {
  if (!condition) {
    fputs(message, stderr);
    abort();
  }
}

#pragma GCC diagnostic ignored "-Warray-bounds"
__attribute__((noinline)) static void crash_on_purpose(void) { *(volatile int *)16 = 1; }

__attribute__((noinline)) static void log_message(int level, const char *message) {
  fputs(message, stderr);
  if (level >= 3) abort();
}

void (*volatile hook)(const char *) = die;

__attribute__((noinline)) static void panic(const char *message) {
  hook(message);
  abort();
}

/* The following are no handlers: they have tests of their own, or do work. */
static inline void validate(int size, int kind) {
  if (size == 222 && kind == 'o') abort(); /* first test */
  if (kind == 'p') abort(); /* second test */
}

__attribute__((noinline)) static void finish(int status, int size) {
  assert(size < 100); /* own test */
  exit(status);
}

__attribute__((noinline)) static int share(int total, int parts) {
  if (!parts) abort(); /* works */
  return total / parts;
}

volatile int bonus = 100;

int main(void) {
  int kind = getchar(), size = getchar();
  if (size > 'x')
    size += bonus; /* cause */
  if (kind == 'a' && size > 200) report("%d is large\n", size); /* a */
  if (kind == 'b' && size > 210) report("%d is huge\n", size); /* b */
  if (kind == 'c' && size > 200) die("large\n"); /* c */
  if (kind == 'd' && size > 210) die("huge\n"); /* d */
  if (kind == 'e') require(size <= 200, "large\n"); /* e */
  putchar('.');
  if (kind == 'f') require(size <= 210, "huge\n"); /* f */
  putchar('.');
  if (kind == 'g' && size > 200) crash_on_purpose(); /* g */
  if (kind == 'h') finish(0, size);
  if (kind == 'i') printf("%d %d\n", share(size, size - 222), share(7, size));
  if (kind == 'j') finish(size, 0);
  if (kind == 'k') crash_on_purpose(), putchar('k');
  if (kind == 'l') leave(size & 0x100);
  if (kind == 'm') log_message(3, "fatal\n"); /* m */
  log_message(1, "");
  if (kind == 'n') panic("by a hook\n"); /* n */
  validate(size, kind);
  return 0;
}
