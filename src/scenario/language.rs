//! The languages that scenarios are written in.

use clap::ValueEnum;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Language {
    C,
    #[value(alias = "py")]
    Python,
    #[value(alias = "v")]
    Verilog,
    #[value(alias = "cs")]
    Csharp,
}

impl Language {
    pub fn from_extension(extension: &str) -> Option<Self> {
        let mut all = Self::value_variants().iter().copied();
        all.find(|language| language.extension() == extension)
    }

    /// Returns the name as `mark_setup.json` spells it.
    pub fn name(self) -> &'static str {
        match self {
            Self::C => "c",
            Self::Python => "python",
            Self::Verilog => "verilog",
            Self::Csharp => "csharp",
        }
    }

    pub fn extension(self) -> &'static str {
        match self {
            Self::C => "c",
            Self::Python => "py",
            Self::Verilog => "v",
            Self::Csharp => "cs",
        }
    }

    pub fn comment_sign(self) -> &'static str {
        match self {
            Self::Python => "#",
            _ => "//",
        }
    }
}
