#include <stdio.h>
int main(void) {
  int parts = getchar();
  //-copilot next line-
}
