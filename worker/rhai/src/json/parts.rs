use rhai::Identifier;

/// The parts of a value that are wanted. Only the fields of maps are ever left out: every value that is read has
/// its type, and every array its length.
#[derive(Default)]
pub struct Parts {
    all: bool,
    fields: Vec<(Identifier, Parts)>,
    items: Option<Box<Parts>>,
}

static ALL: Parts = Parts::ALL;

impl Parts {
    pub const ALL: Self = Self { all: true, fields: Vec::new(), items: None };

    pub fn add_all(&mut self) {
        self.all = true;
    }

    pub fn field(&mut self, key: &str) -> &mut Self {
        let index = self.fields.iter().position(|(known, _)| known == key).unwrap_or_else(|| {
            self.fields.push((key.into(), Self::default()));
            self.fields.len() - 1
        });
        &mut self.fields[index].1
    }

    pub fn items(&mut self) -> &mut Self {
        self.items.get_or_insert_default()
    }

    /// A map that is counted, or indexed by a computed key, needs all its fields.
    pub fn covers_any_map(&self) -> bool {
        self.all || self.items.is_some()
    }

    /// The key and what is wanted of its value, or `None` if this field is not wanted.
    #[inline]
    pub(super) fn of_field(&self, key: &str) -> Option<(Identifier, &Self)> {
        if self.covers_any_map() {
            return Some((key.into(), &ALL));
        }
        let is_key = |known: &str| known.len() == key.len() && known.bytes().eq(key.bytes());
        self.fields.iter().find(|(known, _)| is_key(known)).map(|(known, parts)| (known.clone(), parts))
    }

    pub(super) fn of_items(&self) -> &Self {
        match &self.items {
            Some(items) if !self.all && self.fields.is_empty() => items,
            _ => &ALL,
        }
    }
}
