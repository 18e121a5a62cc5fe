// Exceptions thrown through copies: destructors, rethrowing, and a throw from the library.
#include <stdexcept>
#include <string>
#include <vector>

#include "driver.h"

struct Noisy {
  int depth;
  ~Noisy() { if (depth % 2) printf("leaving %d\n", depth); }
};

__attribute__((noinline)) static int descend(int depth, int byte) {
  Noisy noisy{depth};
  if (depth > 0) return descend(depth - 1, byte) + 1;
  if (byte % 4 == 0) throw std::runtime_error("four");
  if (byte % 4 == 1) throw byte;
  return std::vector<int>(2).at(byte % 4 - 1);
}

static int run(const unsigned char *input, size_t size) {
  if (input[0] == 'u') throw 1.5;
  for (size_t i = 0; i < size; i++) {
    try {
      try {
        printf("%d\n", descend(3, input[i]));
      } catch (int byte) {
        if (byte > 100) throw;
        printf("small\n");
      }
    } catch (const std::exception &error) {
      printf("%.4s\n", error.what());
    } catch (...) {
      printf("other\n");
    }
  }
  return 0;
}
