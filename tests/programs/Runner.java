import java.nio.file.Files;
import java.nio.file.Path;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;

/** A detector as MUBench knows them: it refuses unknown keys, and reports each `return NULL`. */
public class Runner {
  private static final Set<String> KEYS =
      Set.of("detector_mode", "training_src_path", "training_classpath", "target_src_path",
          "target_classpath", "dep_classpath", "target", "run_info");

  public static void main(String[] words) throws Exception {
    Map<String, String> given = new HashMap<>();
    for (int i = 0; i < words.length; i += 2) {
      if (!KEYS.contains(words[i])) throw new IllegalArgumentException("unknown key " + words[i]);
      given.put(words[i], words[i + 1]);
    }
    Path source = Path.of(given.get("target_src_path"), "toy.c");
    List<String> lines = Files.readAllLines(source);
    StringBuilder findings = new StringBuilder("file: toy.c\nmethod: main(int, char **)\n");
    for (int i = 0; i < lines.size(); i++) {
      if (lines.get(i).contains("return NULL")) {
        findings.append("---\nfile: " + source + "\nmethod: find(int)\nstartline: " + i + "\n");
      }
    }
    Files.writeString(Path.of(given.get("target")), findings);
    String statistics = "trained: " + given.containsKey("training_src_path") + "\n";
    statistics += "option: " + System.getProperty("colour") + "\n";
    Files.writeString(Path.of(given.get("run_info")), statistics);
  }
}
