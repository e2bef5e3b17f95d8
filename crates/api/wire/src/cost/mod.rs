//! What a message will take in memory once it is decoded, worked out from its encoded form without allocating.
//!
//! The size on the wire says little: an empty list item takes two bytes there, and hundreds in memory. The estimate
//! follows the descriptors, so it covers every message under `proto/`, and errs on the high side.

#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::sync::LazyLock;

use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, skip_field};
use prost::{DecodeError, Message};
use prost_types::field_descriptor_proto::{Label, Type};
use prost_types::{DescriptorProto, FieldDescriptorProto, FileDescriptorSet};

/// prost's own limit on nesting.
const DEPTH_MAX: usize = 100;
const WORD: usize = size_of::<u64>();
/// What an allocation takes beyond its contents: rounding, and the reference count of a `Bytes`.
const ALLOCATION_BYTES: usize = 4 * WORD;

static SCHEMA: LazyLock<Schema> = LazyLock::new(|| {
    Schema::new(&FileDescriptorSet::decode(crate::FILE_DESCRIPTOR_SET).expect("the descriptors are valid"))
});

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cost {
    /// The contents of strings and byte fields, which the size on the wire bounds.
    pub contents: usize,
    /// Lists, maps and the bookkeeping of allocations, which it does not.
    pub structure: usize,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CostError {
    #[error("the message is not valid protobuf: {0}")]
    Malformed(String),
    #[error("the message has too many list items: they would take over {limit} bytes of memory; split it")]
    TooManyItems { limit: usize },
}

impl From<DecodeError> for CostError {
    fn from(error: DecodeError) -> Self {
        Self::Malformed(error.to_string())
    }
}

/// One of the message types under `proto/`.
#[derive(Clone, Copy, Debug)]
pub struct MessageType(usize);

/// What a gRPC method takes.
#[derive(Clone, Copy, Debug)]
pub struct Signature {
    pub request: MessageType,
    pub is_bidirectional: bool,
}

impl Signature {
    /// `path` is `/package.Service/Method`.
    pub fn of(path: &str) -> Option<Self> {
        SCHEMA.methods.get(path).copied()
    }
}

impl MessageType {
    /// `name` includes the package.
    pub fn named(name: &str) -> Option<Self> {
        SCHEMA.names.get(name).copied()
    }

    /// Stops as soon as the structure is over `structure_max`. A message that passes may still fail to decode.
    pub fn cost(self, encoded: &[u8], structure_max: usize) -> Result<Cost, CostError> {
        let mut walk = Walk { schema: &SCHEMA, cost: Cost::default(), structure_max };
        walk.message(self, encoded, 0)?;
        Ok(walk.cost)
    }
}

struct Walk<'a> {
    schema: &'a Schema,
    cost: Cost,
    structure_max: usize,
}

impl Walk<'_> {
    fn message(&mut self, of: MessageType, mut rest: &[u8], depth: usize) -> Result<(), CostError> {
        if depth > DEPTH_MAX {
            return Err(CostError::Malformed(format!("it is nested over {DEPTH_MAX} levels deep")));
        }
        let fields = &self.schema.fields[of.0];
        // One bit for each list that has had its first allocation.
        let mut begun = 0_u64;
        while !rest.is_empty() {
            let (tag, wire_type) = decode_key(&mut rest)?;
            let Some(index) = fields.iter().position(|field| field.tag == tag) else {
                skip_field(wire_type, tag, &mut rest, DecodeContext::default())?;
                continue;
            };
            let field = &fields[index];
            let mut items = 1;
            match (field.kind, wire_type) {
                (Kind::Message(inner), WireType::LengthDelimited) => {
                    self.message(inner, delimited(&mut rest)?, depth + 1)?;
                }
                (Kind::Text, WireType::LengthDelimited) => {
                    let bytes = delimited(&mut rest)?.len();
                    self.cost.contents += bytes;
                    self.add_structure(if bytes > 0 { ALLOCATION_BYTES } else { 0 })?;
                }
                // A packed list, in which a number takes at least one byte.
                (Kind::Number, WireType::LengthDelimited) => items = delimited(&mut rest)?.len(),
                (Kind::Number, _) => skip_field(wire_type, tag, &mut rest, DecodeContext::default())?,
                // This must fail here: prost reads a map's entry whatever its wire type says.
                (Kind::Message(_) | Kind::Text, _) => {
                    return Err(CostError::Malformed(format!("field {tag} has the wrong wire type")));
                }
            }
            if let Some(list) = field.list {
                // A field without a bit of its own pays for the first allocation every time.
                let bit = if index < u64::BITS as usize { 1 << index } else { 0 };
                let first = if begun & bit == 0 { list.first_bytes } else { 0 };
                begun |= bit;
                self.add_structure(first.saturating_add(items.saturating_mul(list.item_bytes)))?;
            }
        }
        Ok(())
    }

    fn add_structure(&mut self, bytes: usize) -> Result<(), CostError> {
        self.cost.structure = self.cost.structure.saturating_add(bytes);
        if self.cost.structure > self.structure_max {
            return Err(CostError::TooManyItems { limit: self.structure_max });
        }
        Ok(())
    }
}

fn delimited<'a>(rest: &mut &'a [u8]) -> Result<&'a [u8], CostError> {
    let length = usize::try_from(decode_varint(rest)?).unwrap_or(usize::MAX);
    rest.split_off(..length).ok_or_else(|| CostError::Malformed("a field is cut short".into()))
}

struct Schema {
    names: HashMap<String, MessageType>,
    /// Indexed by [`MessageType`].
    fields: Vec<Vec<Field>>,
    methods: HashMap<String, Signature>,
}

struct Field {
    tag: u32,
    kind: Kind,
    /// Set for a list or a map. Any other field is a part of its message's struct.
    list: Option<List>,
}

#[derive(Clone, Copy)]
enum Kind {
    Number,
    /// A string, or bytes.
    Text,
    Message(MessageType),
}

#[derive(Clone, Copy)]
struct List {
    /// What the first allocation takes beyond one item.
    first_bytes: usize,
    /// An item, with the room that a growing collection keeps spare.
    item_bytes: usize,
}

impl Schema {
    fn new(descriptors: &FileDescriptorSet) -> Self {
        let mut types = Types::default();
        for file in &descriptors.file {
            types.add(file.package(), &file.message_type);
        }
        let mut methods = HashMap::new();
        for file in &descriptors.file {
            for service in &file.service {
                for method in &service.method {
                    let signature = Signature {
                        request: types.find(method.input_type()),
                        is_bidirectional: method.client_streaming() && method.server_streaming(),
                    };
                    methods.insert(
                        format!("/{}.{}/{}", file.package(), service.name(), method.name()),
                        signature,
                    );
                }
            }
        }
        let fields =
            |message: &&DescriptorProto| message.field.iter().map(|field| types.field(field)).collect();
        Self { fields: types.messages.iter().map(fields).collect(), names: types.names, methods }
    }
}

/// The descriptors of all messages, from which the sizes of prost's structs follow.
#[derive(Default)]
struct Types<'a> {
    names: HashMap<String, MessageType>,
    messages: Vec<&'a DescriptorProto>,
}

impl<'a> Types<'a> {
    fn add(&mut self, scope: &str, messages: &'a [DescriptorProto]) {
        for message in messages {
            let name = format!("{scope}.{}", message.name());
            self.add(&name, &message.nested_type);
            self.names.insert(name, MessageType(self.messages.len()));
            self.messages.push(message);
        }
    }

    fn find(&self, reference: &str) -> MessageType {
        self.names[reference.trim_start_matches('.')]
    }

    fn kind(&self, field: &FieldDescriptorProto) -> Kind {
        match field.r#type() {
            Type::Message | Type::Group => Kind::Message(self.find(field.type_name())),
            Type::String | Type::Bytes => Kind::Text,
            _ => Kind::Number,
        }
    }

    fn is_map(&self, field: &FieldDescriptorProto) -> bool {
        let Kind::Message(entry) = self.kind(field) else { return false };
        self.messages[entry.0].options.as_ref().is_some_and(|options| options.map_entry())
    }

    fn field(&self, field: &FieldDescriptorProto) -> Field {
        let list = (field.label() == Label::Repeated).then(|| {
            let item = self.value_bytes(field, &mut Vec::new());
            // How many items' room the first allocation has, and the most room that there is for each item later.
            let (first, spare) = match self.is_map(field) {
                false => (4, 2),
                // prost-types has B-trees, whose nodes hold 11 entries. The other maps are hash tables.
                true if field.type_name().starts_with(".google.protobuf.") => (12, 3),
                true => (4, 3),
            };
            List { first_bytes: (first - spare) * item + ALLOCATION_BYTES, item_bytes: spare * item }
        });
        Field { tag: field.number().unsigned_abs(), kind: self.kind(field), list }
    }

    /// The size of one value of the field. `around` lists the messages that it is inside of.
    fn value_bytes(&self, field: &FieldDescriptorProto, around: &mut Vec<usize>) -> usize {
        match (self.kind(field), field.r#type()) {
            (Kind::Number, _) => WORD,
            (Kind::Text, Type::String) => size_of::<String>(),
            (Kind::Text, _) => size_of::<bytes::Bytes>(),
            (Kind::Message(inner), _) => self.struct_bytes(inner, around),
        }
    }

    fn struct_bytes(&self, MessageType(index): MessageType, around: &mut Vec<usize>) -> usize {
        // prost boxes a message that contains itself.
        if around.contains(&index) {
            return WORD;
        }
        around.push(index);
        let message = self.messages[index];
        // An `optional` field is described as a oneof with one arm.
        let mut oneofs = vec![0; message.oneof_decl.len()];
        let mut bytes = 0;
        for field in &message.field {
            match (field.label(), field.oneof_index) {
                (Label::Repeated, _) if self.is_map(field) => bytes += size_of::<HashMap<(), ()>>(),
                (Label::Repeated, _) => bytes += size_of::<Vec<()>>(),
                (_, Some(oneof)) => {
                    let largest = &mut oneofs[oneof.unsigned_abs() as usize];
                    *largest = (WORD + self.value_bytes(field, around)).max(*largest);
                }
                (_, None) if field.r#type() == Type::Message => {
                    bytes += WORD + self.value_bytes(field, around)
                }
                (_, None) => bytes += self.value_bytes(field, around),
            }
        }
        around.pop();
        bytes + oneofs.iter().sum::<usize>()
    }
}
