// Most inputs throw an exception that is caught. "R" and a large slot throw one that is not.
#include <cstdio>
#include <stdexcept>
#include <vector>

template <typename T> struct Table {
  std::vector<T> items = std::vector<T>(64);
  T get(unsigned slot) {
    return items.at(slot); /* throws */
  }
};

int main() {
  Table<int> table;
  try {
    if (std::getchar() != 'R') throw std::runtime_error("no magic");
    return table.get(std::getchar() & 0xff);
  } catch (const std::runtime_error &) {
    return 1;
  }
}
