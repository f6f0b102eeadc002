//! Makes an agent's text safe for people to read: it must not move a cursor, reorder text or forge a line.

/// Whether this is a control, a line separator, or a mark that is invisible or turns text
/// around.
pub fn is_deceptive(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{61c}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2060}'..='\u{2069}' | '\u{feff}')
}

/// Escapes each deceptive character that is not in `kept`. The escapes are JSON's, so JSON
/// stays valid.
pub fn escape(text: &str, kept: &[char]) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        if kept.contains(&character) || !is_deceptive(character) {
            safe.push(character);
        } else if character == '\n' {
            safe.push_str("\\n");
        } else {
            safe.push_str(&format!("\\u{:04x}", u32::from(character)));
        }
    }
    safe
}

/// Escapes every deceptive character, line breaks included.
pub fn one_line(text: &str) -> String {
    escape(text, &[])
}
