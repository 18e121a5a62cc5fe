//! Understands the arguments of gcc and clang well enough to split a command into compilations of
//! single files and a link. A command with anything unusual in it is left to the compiler.

use std::ffi::OsString;
use std::mem;
use std::path::{Path, PathBuf};

/// The flags that take the next argument as their value.
const WITH_VALUE: &str = "-o -I -D -U -include -imacros -isystem -iquote -idirafter -isysroot -MF \
                          -MT -MQ -L -l -Xlinker -u -z -T -target --param";

/// The starts of flags with which the compiler makes no ordinary object, or reads or writes files
/// that it does not list as dependencies.
const UNCACHEABLE: &str = "-E -S -M -x -v -### -X -gz -gsplit-dwarf -flto -fprofile -ftest-coverage \
                           -save-temps -fsyntax-only -fdump -fstack-usage -fmodule -fplugin -specs \
                           -fpass-plugin -fsanitize-blacklist -fsanitize-ignorelist -include-pch \
                           -Winvalid-pch -Wa, -Wp,-M -print -dump --";

/// The starts of flags that only the linker needs.
const LINK_ONLY: &str = "-l -L -Wl, -Xlinker -shared -rdynamic -static -pie -no-pie -fuse-ld=";

const SOURCE_SUFFIXES: [&str; 6] = ["c", "cc", "cpp", "cxx", "c++", "C"];

#[derive(Debug, Default)]
pub struct Invocation {
    arguments: Vec<String>,
    pub sources: Vec<String>,
    /// The positions of the sources among the arguments.
    positions: Vec<usize>,
    /// The flags that each compilation gets.
    pub flags: Vec<String>,
    /// The folders that are searched for headers, beside the system's.
    pub include_folders: Vec<PathBuf>,
    /// Whether the objects are linked, as opposed to being the result.
    pub links: bool,
    output: Option<String>,
    /// Whether a rule for `make` is asked for, and the values of `-MF` and `-MT` for it.
    wants_rule: bool,
    rule_file: Option<String>,
    rule_targets: Vec<String>,
}

impl Invocation {
    /// Returns `None` unless the arguments compile C or C++ files in a way that can be cached.
    pub fn parse(arguments: &[OsString]) -> Option<Self> {
        let arguments = arguments
            .iter()
            .map(|word| word.to_str().map(str::to_owned));
        let arguments: Vec<String> = arguments.collect::<Option<_>>()?;
        let mut parsed = Self {
            links: !arguments.iter().any(|word| word == "-c"),
            ..Self::default()
        };
        let mut words = arguments.iter().enumerate();
        while let Some((position, word)) = words.next() {
            let suffix = word.rsplit_once('.').unwrap_or_default().1;
            if WITH_VALUE.split(' ').any(|flag| flag == word) {
                parsed.add_flag(word, Some(words.next()?.1))?;
            } else if word.len() > 1 && word.starts_with('-') {
                parsed.add_flag(word, None)?;
            } else if !Path::new(word).is_file() {
                return None;
            } else if SOURCE_SUFFIXES.contains(&suffix) {
                parsed.sources.push(word.clone());
                parsed.positions.push(position);
            } else if !parsed.links {
                return None;
            }
        }
        let is_cacheable = match (parsed.sources.len(), parsed.links) {
            (0, _) => false,
            (_, true) => !parsed.wants_rule,
            (count, false) => count == 1 || parsed.output.is_none(),
        };
        is_cacheable.then_some(Self {
            arguments,
            ..parsed
        })
    }

    /// Takes one flag with its separate value, or returns `None` if it rules out caching.
    fn add_flag(&mut self, flag: &str, value: Option<&String>) -> Option<()> {
        let starts_with_any = |starts: &str| starts.split(' ').any(|start| flag.starts_with(start));
        let value_of = |name| {
            Some(
                value
                    .map_or(flag.strip_prefix(name)?, |value| value)
                    .to_owned(),
            )
        };
        if let Some(output) = value_of("-o") {
            self.output = Some(Some(output).filter(|output| output != "-")?);
        } else if let Some(file) = value_of("-MF") {
            self.rule_file = Some(file);
        } else if let Some(target) = value_of("-MT").or(value_of("-MQ").as_deref().map(escape)) {
            self.rule_targets.push(target);
        } else if flag == "-MD" || flag == "-MMD" {
            self.wants_rule = true;
        } else if ["-c", "-MP", "-u", "-z", "-T", "-s"].contains(&flag)
            || starts_with_any(LINK_ONLY)
        {
            // These do not change the object.
        } else if starts_with_any(UNCACHEABLE) && !starts_with_any("--param --std=") {
            return None;
        } else {
            let folder = ["-I", "-iquote", "-isystem"].into_iter().find_map(value_of);
            self.include_folders.extend(folder.map(PathBuf::from));
            self.flags.push(flag.to_owned());
            self.flags.extend(value.cloned());
        }
        Some(())
    }

    /// Returns where the compiler would put the object of `source`, if nothing is linked.
    pub fn object_path(&self, source: &str) -> PathBuf {
        let name = Path::new(Path::new(source).file_name().unwrap_or_default());
        (self.output.as_ref()).map_or_else(|| name.with_extension("o"), PathBuf::from)
    }

    /// Returns the path and the text of the rule for `make`, if the arguments ask for one.
    pub fn dependency_file(&self, object: &Path, files: &[String]) -> Option<(PathBuf, String)> {
        let path = (self.rule_file.as_ref()).map_or(object.with_extension("d"), PathBuf::from);
        let targets = match self.rule_targets.is_empty() {
            true => escape(&object.to_string_lossy()),
            false => self.rule_targets.join(" "),
        };
        let files = Vec::from_iter(files.iter().map(|file| escape(file))).join(" \\\n ");
        (self.wants_rule).then(|| (path, format!("{targets}: {files}\n")))
    }

    /// Returns the arguments, with each source replaced by its object.
    pub fn link_arguments(&self, objects: &[PathBuf]) -> Vec<OsString> {
        let mut arguments = Vec::from_iter(self.arguments.iter().map(OsString::from));
        for (&position, object) in self.positions.iter().zip(objects) {
            arguments[position] = object.into();
        }
        arguments
    }
}

fn escape(path: &str) -> String {
    path.replace('$', "$$")
        .replace(' ', "\\ ")
        .replace('#', "\\#")
}

/// Returns the files that a compiler's rule for `make` lists after its one target.
pub fn parse_dependencies(rule: &str) -> Vec<String> {
    let (mut files, mut file) = (Vec::new(), String::new());
    let list = rule.split_once(':').unwrap_or_default().1;
    let list = list.replace("\\\n", " ").replace("$$", "$") + " ";
    let mut characters = list.chars().peekable();
    while let Some(character) = characters.next() {
        match character {
            '\\' => file.push(
                characters
                    .next_if(|next| " #".contains(*next))
                    .unwrap_or('\\'),
            ),
            ' ' | '\n' => files.extend((!file.is_empty()).then(|| mem::take(&mut file))),
            _ => file.push(character),
        }
    }
    files
}

#[cfg(test)]
mod tests {
    use super::*;

    const SOURCE: &str = "src/bench/target/sample.c";

    fn parse(command: &str) -> Option<Invocation> {
        let words = command
            .split(' ')
            .map(|word| word.replace("SOURCE", SOURCE));
        Invocation::parse(&Vec::from_iter(words.map(OsString::from)))
    }

    #[test]
    fn a_command_that_links_is_split() {
        let parsed = parse("-g -I inc -o prog SOURCE -L lib -lm -Ione -Wl,-z,now").unwrap();
        assert_eq!(parsed.flags.join(" "), "-g -I inc -Ione");
        assert_eq!(parsed.include_folders, ["inc", "one"].map(PathBuf::from));
        let link = parsed.link_arguments(&["0.o".into()]).join(" ".as_ref());
        assert_eq!(link, "-g -I inc -o prog 0.o -L lib -lm -Ione -Wl,-z,now");
    }

    #[test]
    fn unusual_commands_are_left_to_the_compiler() {
        for flag in [
            "-E",
            "-MM",
            "--coverage",
            "-x c",
            "@more",
            "-",
            "-gz",
            "-MD",
            "gcc",
            "-o",
        ] {
            assert!(parse(&format!("SOURCE {flag}")).is_none(), "{flag}");
        }
        assert!(parse("--version").is_none() && parse("-c missing.c").is_none());
    }

    #[test]
    fn the_rule_for_make_lists_the_same_files_as_the_compilers() {
        let files = parse_dependencies("x: a\\ b.c \\\n /usr/$$c.h d\\#.h\n");
        assert_eq!(files, ["a b.c", "/usr/$c.h", "d#.h"]);
        let parsed = parse("-c SOURCE -MMD -MP").unwrap();
        let (path, rule) = parsed
            .dependency_file(&parsed.object_path(SOURCE), &files)
            .unwrap();
        assert_eq!(path, Path::new("sample.d"));
        assert!(rule.starts_with("sample.o: "));
        assert_eq!(parse_dependencies(&rule), files);
    }
}
