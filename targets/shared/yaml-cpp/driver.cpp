#include "input.h"

#include <string>

#include "yaml-cpp/yaml.h"

/* Loads the first document and writes it out again. */
int main(int argc, char **argv) {
  size_t n;
  char *in = read_input(argc, argv, &n);
  try {
    puts(YAML::Dump(YAML::Load(std::string(in, n))).c_str());
  } catch (const YAML::Exception &error) {
    fprintf(stderr, "%.200s\n", error.what());
  }
  free(in);
  return 0;
}
