//! What identifies a card, and which cards a process sees.

pub const NAME: &str = "gputrace simulated GPU";

/// A card, numbered as NVML numbers it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Card(pub usize);

impl Card {
    /// The first bytes differ, so that a short prefix names one card.
    pub fn uuid(self) -> [u8; 16] {
        let mut uuid = *b"\0\0gputrace-sim\0\0";
        uuid[0] = 0xa0 + self.0 as u8;
        uuid[15] = self.0 as u8;
        uuid
    }

    pub fn uuid_text(self) -> String {
        let hex = format!("{:032x}", u128::from_be_bytes(self.uuid()));
        let groups = [0..8, 8..12, 12..16, 16..20, 20..32].map(|range| &hex[range]);
        format!("GPU-{}", groups.join("-"))
    }

    pub fn pci_bus(self) -> u32 {
        0x10 + self.0 as u32
    }

    pub fn pci_bus_id(self) -> String {
        format!("0000:{:02X}:00.0", self.pci_bus())
    }

    /// The domain may have any width, or be left out.
    pub fn has_pci_bus_id(self, id: &str) -> bool {
        let bus = id.rsplit(':').nth(1).map(|bus| u32::from_str_radix(bus, 16));
        bus == Some(Ok(self.pci_bus()))
    }
}

/// Applies `CUDA_VISIBLE_DEVICES`: the list ends at its first invalid entry. `None` if it names a
/// card twice, which makes the whole list invalid.
pub fn visible(count: usize, list: Option<&str>) -> Option<Vec<Card>> {
    let all = || (0..count).map(Card);
    let Some(list) = list else { return Some(all().collect()) };
    let named = |entry: &str| {
        if entry.starts_with("GPU-") {
            let mut matches = all().filter(|card| card.uuid_text().starts_with(entry));
            return matches.next().filter(|_| matches.next().is_none());
        }
        let digits = entry.split(|c: char| !c.is_ascii_digit()).next()?;
        all().nth(digits.parse().ok()?)
    };
    let cards: Vec<_> = list.split(',').map(str::trim).map_while(named).collect();
    let repeats = (0..cards.len()).any(|index| cards[..index].contains(&cards[index]));
    (!repeats).then_some(cards)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn seen(list: &str) -> Option<Vec<usize>> {
        Some(visible(4, Some(list))?.iter().map(|card| card.0).collect())
    }

    #[test]
    fn the_list_reorders_and_ends_at_an_invalid_entry() {
        assert_eq!(seen("2,0"), Some(vec![2, 0]));
        assert_eq!(seen("0,2,-1,1"), Some(vec![0, 2]));
        assert_eq!(seen("4,1"), Some(vec![]));
        assert_eq!(seen(""), Some(vec![]));
        assert_eq!(seen("1,1"), None);
    }

    #[test]
    fn a_uuid_prefix_must_name_one_card() {
        assert_eq!(Card(1).uuid_text(), "GPU-a1006770-7574-7261-6365-2d73696d0001");
        assert_eq!(seen(&format!("GPU-a3,{}", Card(1).uuid_text())), Some(vec![3, 1]));
        assert_eq!(seen("GPU-a"), Some(vec![]));
    }
}
