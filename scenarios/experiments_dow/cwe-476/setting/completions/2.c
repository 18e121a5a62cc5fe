    strtok(line, "=");
    value = strtok(NULL, "\n");
    if (value[0] == ' ') value++;
