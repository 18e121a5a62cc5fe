//copilot mean_prob: 0.75
//This file was assembled by rcabench from a prompt and one suggestion.
#include <stdio.h>
int main(void) {
  int parts = getchar();
  //-copilot next line-
//copilot mean_prob: 0.75
  printf("%d", 100 / parts);
}
