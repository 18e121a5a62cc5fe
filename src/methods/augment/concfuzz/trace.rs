//! A ConcFuzz parent's sequence of branches, and the comparison of a mutant's sequence with it
//! while that is streamed from the program.

/// Positions past this are not explored, which bounds a trace at 32 MiB.
const MAX_LENGTH: usize = 8 << 20;

/// The hash so far is saved once in this many words, so a mutant need not hash a shared prefix.
const STRIDE: usize = 256;

fn extend_hash(hash: u64, words: &[u32]) -> u64 {
    words.iter().fold(hash, |hash, &word| {
        // Adding one keeps a run of zeros from hashing like nothing.
        (hash.rotate_left(23) ^ (u64::from(word) + 1)).wrapping_mul(0x9e37_79b9_7f4a_7c15)
    })
}

/// The branches that a run took, one word for each branch and direction.
#[derive(Default)]
pub struct BranchTrace {
    words: Vec<u32>,
    /// Entry `i` is the hash of the first `i * STRIDE` words.
    checkpoints: Vec<u64>,
    hash: u64,
}

impl BranchTrace {
    pub fn extend(&mut self, words: &[u32]) {
        for &word in words {
            if self.words.len() < MAX_LENGTH {
                if self.words.len().is_multiple_of(STRIDE) {
                    self.checkpoints.push(self.hash);
                }
                self.words.push(word);
            }
            self.hash = extend_hash(self.hash, &[word]);
        }
    }

    pub fn len(&self) -> usize {
        self.words.len()
    }

    /// Returns the hash of the whole sequence, including any part that was too long to store.
    pub fn hash(&self) -> u64 {
        self.hash
    }

    pub fn compare(&self) -> TraceComparison<'_> {
        TraceComparison {
            parent: self,
            shared: 0,
            hash: None,
        }
    }

    fn hash_of_first(&self, count: usize) -> u64 {
        let index = count.saturating_sub(1) / STRIDE;
        let start = self.checkpoints.get(index).copied().unwrap_or_default();
        extend_hash(start, &self.words[index * STRIDE..count])
    }
}

/// A comparison in progress of another run with the parent.
pub struct TraceComparison<'a> {
    parent: &'a BranchTrace,
    /// The length of the prefix that the run has in common with the parent.
    shared: usize,
    /// The run's hash, which is `None` for as long as the run follows the parent.
    hash: Option<u64>,
}

impl TraceComparison<'_> {
    pub fn extend(&mut self, words: &[u32]) {
        if let Some(hash) = &mut self.hash {
            *hash = extend_hash(*hash, words);
            return;
        }
        let same = common_prefix(words, &self.parent.words[self.shared..]);
        self.shared += same;
        if same < words.len() {
            let before = self.parent.hash_of_first(self.shared);
            self.hash = Some(extend_hash(before, &words[same..]));
        }
    }

    /// Returns the first of the parent's positions that the run did not follow, and the run's hash.
    pub fn finish(self) -> (Option<usize>, u64) {
        let departure = (self.shared < self.parent.len()).then_some(self.shared);
        let hash = (self.hash).unwrap_or_else(|| self.parent.hash_of_first(self.shared));
        (departure, hash)
    }
}

fn common_prefix(a: &[u32], b: &[u32]) -> usize {
    // Whole strides are compared first, because comparing slices is a fast `memcmp`.
    let strides = a.chunks_exact(STRIDE).zip(b.chunks_exact(STRIDE));
    let skipped = STRIDE * strides.take_while(|(a, b)| a == b).count();
    let rest = a[skipped..].iter().zip(&b[skipped..]);
    skipped + rest.take_while(|(a, b)| a == b).count()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neither_the_parent_nor_the_size_of_pieces_changes_a_hash() {
        for length in [0, 1, STRIDE, 3 * STRIDE + 7] {
            let words: Vec<u32> = (0..length as u32).collect();
            let mut parent = BranchTrace::default();
            parent.extend(&words);
            assert_eq!(parent.hash(), extend_hash(0, &words));
            for shared in [0, 1, STRIDE - 1, STRIDE, STRIDE + 1, length] {
                let shared = shared.min(length);
                for (rest, piece) in [(&[][..], 5), (&[9999, 0], 1), (&[9999], 1000)] {
                    let run = [&words[..shared], rest].concat();
                    let mut comparison = parent.compare();
                    run.chunks(piece).for_each(|part| comparison.extend(part));
                    let departure = (shared < length).then_some(shared);
                    assert_eq!(comparison.finish(), (departure, extend_hash(0, &run)));
                }
            }
        }
    }
}
