// Failures that a compiler merges, and exceptions that end the program far from their throw.
#include <cstdio>
#include <exception>
#include <stdexcept>
#include <vector>

static std::vector<int> widths(8, 1), colours(4, 2);

static int width(int size) {
  return widths[size]; /* a */
}

static int colour(int size) {
  return colours[size]; /* b */
}

__attribute__((noinline)) static int digit(int size) {
  if (size > 200) throw std::range_error("size"); /* thrown */
  return size;
}

static void tidy() {
  try {
    throw 1;
  } catch (int) {
  }
}

int main() {
  int kind = std::getchar(), size = std::getchar() & 0xff;
  if (size > 'x')
    size += 100; /* cause */
  if (kind == 'a') std::printf("%d\n", width(size / 25));
  if (kind == 'b') std::printf("%d\n", colour(size / 50));
  std::exception_ptr kept;
  try {
    if (kind == 'r' || kind == 'p' || kind == 'c') digit(size);
  } catch (const std::exception &error) {
    std::puts(error.what());
    tidy();
    if (kind == 'r') throw;
    kept = std::current_exception();
  }
  if (kind == 'p' && kept) std::rethrow_exception(kept);
  if (kind == 'c' && kept) __builtin_trap(); /* caught */
  if (kind == 's') std::printf("%d\n", 0x7fffff38 + size); /* s */
  if (kind == 't') std::printf("%d\n", 0x7fffff2e + size); /* t */
}
