//! The diagnosis of a run that wants too much memory: the oversized or ever-repeated allocation, and
//! where its size comes from.

use std::collections::BTreeMap;

use iced_x86::Register;
use indicatif::HumanCount;

use super::terms::Term;
use super::{DiagnosisKind, Event, Examiner, Role, Share};
use crate::base::text::count;
use crate::trace::Node;

/// A smaller block is not what uses up the memory.
const LARGE_BYTES: u64 = 16 << 20;

impl Examiner<'_> {
    pub(super) fn excess_memory(&mut self) -> Option<DiagnosisKind> {
        let end = self.trace.end.node;
        if let Some((size, bytes)) = self.requested_size(end) {
            let site = self.allocation_site(self.history.first_node_of(end));
            let text = format!(
                "{} is asked for {} bytes{}.",
                self.callee_name(end),
                HumanCount(bytes),
                self.at(site)
            );
            self.state(Event::Fault, site, text);
            self.follow(Role::Length, &size, self.history.first_node_of(end));
            return Some(DiagnosisKind::OversizedAllocation);
        }
        // For each place that allocates, these are its bytes and its blocks, and its latest call.
        let mut sites: BTreeMap<_, (u64, usize, Node)> = BTreeMap::new();
        for block in self.history.live_blocks() {
            let (call, caller) = (block.allocated, self.trace.frame(block.allocated));
            let key = (
                self.trace.address(call),
                (caller != 0).then(|| self.trace.address(caller)),
            );
            let (bytes, blocks, _) = sites.get(&key).copied().unwrap_or_default();
            sites.insert(
                key,
                (
                    bytes.saturating_add(block.size().unwrap_or(0)),
                    blocks + 1,
                    call,
                ),
            );
        }
        let (largest, found) = (sites.into_values().max(), self.last_loop());
        let at = self.at(end);
        let text = match &found {
            Some(_) => format!("The program {}, in the loop{at}.", self.symptom()),
            None => format!("The program {}, and is stopped{at}.", self.symptom()),
        };
        self.state(Event::Fault, end, text);
        if let Some((bytes, blocks, call)) = largest {
            let site = self.allocation_site(call);
            let text = format!(
                "Of what its own code has allocated and not freed, most comes{}: {} of {} bytes in all.",
                self.at(site).replacen(" at", " from", 1),
                count(HumanCount(blocks as u64), "block"),
                HumanCount(bytes),
            );
            self.state(Event::Allocated, site, text);
            self.involve(Share::Leaves, site);
            let is_repeated = found
                .as_ref()
                .is_some_and(|found| blocks > 1 || found.rounds[0].start < call);
            if let Some((size, _)) = self
                .requested_size(call)
                .filter(|_| !is_repeated && bytes >= LARGE_BYTES)
            {
                self.culprits.push(call);
                self.follow(Role::Length, &size, call);
            }
        }
        found.inspect(|found| self.tell_exits(found));
        Some(DiagnosisKind::MemoryExhaustion)
    }

    /// If `node` calls an allocator, returns its largest argument that is a size, and the bytes
    /// that it asks for.
    fn requested_size(&self, node: Node) -> Option<(Term, u64)> {
        use Register::{RDI, RDX, RSI};
        let registers: &[Register] = match self.trace.library_callee(node)? {
            "malloc" | "new" | "valloc" => &[RDI],
            "calloc" => &[RDI, RSI],
            "realloc" | "aligned_alloc" | "memalign" => &[RSI],
            "reallocarray" => &[RSI, RDX],
            "posix_memalign" => &[RDX],
            _ => return None,
        };
        let call = self.history.first_node_of(node);
        let factors = Vec::from_iter(
            registers
                .iter()
                .map(|&register| self.register_term(call, register)),
        );
        let bits = |term: &Term| term.number.map(|number| number.bits);
        let bytes = factors.iter().try_fold(1u64, |product, term| {
            Some(product.saturating_mul(bits(term)?))
        })?;
        Some((factors.into_iter().max_by_key(bits)?, bytes))
    }
}
