//! Finds card numbers by issuer prefix, length, printed grouping and the Luhn check.

use std::ops::Range;

pub const FEWEST_DIGITS: usize = 13;
const MAX_DIGITS: usize = 19;

/// Adds the byte range of each card number in `text` to `found`.
pub fn find(text: &str, found: &mut Vec<Range<usize>>) {
    let bytes = text.as_bytes();
    let mut at = 0;
    while at + FEWEST_DIGITS <= bytes.len() {
        // In `%204242…` the escape's own digits are no part of the number.
        if let [b'%', high, low, rest @ ..] = &bytes[at..]
            && high.is_ascii_hexdigit()
            && low.is_ascii_hexdigit()
            && let Some(length) = card_at(rest, 0)
        {
            found.push(at + 3..at + 3 + length);
            at += 3 + length;
        } else if !bytes[at].is_ascii_digit() {
            at += 1;
        } else if let Some(end) = card_at(bytes, at) {
            found.push(at..end);
            at = end;
        } else {
            at += count_digits(bytes, at);
        }
    }
}

/// How many digits stand in a row from `at`.
fn count_digits(bytes: &[u8], at: usize) -> usize {
    bytes[at..]
        .iter()
        .take_while(|byte| byte.is_ascii_digit())
        .count()
}

/// Where the longest card number that starts here ends.
fn card_at(bytes: &[u8], start: usize) -> Option<usize> {
    let first = count_digits(bytes, start);
    if (first != 4 && first < FEWEST_DIGITS) || inside_another_word(&bytes[..start]) {
        return None;
    }
    let mut digits = Vec::new();
    let mut groups = Vec::new();
    let mut at = start;
    let mut end = None;
    loop {
        let length = count_digits(bytes, at);
        if length == 0 || digits.len() + length > MAX_DIGITS {
            return end;
        }
        digits.extend_from_slice(&bytes[at..at + length]);
        groups.push(length);
        at += length;
        let printed = matches!(
            groups[..],
            [_] | [4, 6, 4 | 5] | [4, 4, 4, 1..=4] | [4, 4, 4, 4, 1..=3] | [4, 3, 3, 3]
        );
        if printed
            && !bytes.get(at).is_some_and(u8::is_ascii_alphabetic)
            && issued(&digits)
            && luhn(&digits)
        {
            end = Some(at);
        }
        // Groups are parted by one mark, a no-break space, or a percent-encoded mark.
        match bytes[at..] {
            [b' ' | b'-' | b'.' | b'+', ..] => at += 1,
            [0xc2, 0xa0, ..] => at += 2,
            [b'%', b'2', b'0' | b'B' | b'D', ..] => at += 3,
            _ => return end,
        }
    }
}

/// Whether the digits after `before` are the tail of a decimal fraction, a hash or an id.
/// `card4242…` is none of these.
fn inside_another_word(before: &[u8]) -> bool {
    const LOOK_BACK: usize = 24;
    let word = before
        .iter()
        .rev()
        .take(LOOK_BACK)
        .take_while(|byte| byte.is_ascii_alphanumeric());
    let fraction = matches!(before, [.., digit, b'.'] if digit.is_ascii_digit());
    fraction
        || word.clone().any(u8::is_ascii_digit)
        || (word.clone().count() > 3 && word.clone().all(u8::is_ascii_hexdigit))
}

/// Whether a card network issues numbers of this length and prefix.
fn issued(digits: &[u8]) -> bool {
    let prefix = digits
        .iter()
        .take(4)
        .fold(0u32, |prefix, digit| prefix * 10 + u32::from(digit - b'0'));
    matches!(
        (digits.len(), prefix),
        (13 | 19, 4000..=4999)
            | (14, 3000..=3099 | 3600..=3699 | 3800..=3999)
            | (15, 3400..=3499 | 3700..=3799)
            | (16, 2200..=2720 | 3000..=6999 | 8100..=8199)
            | (17..=19, 3500..=3699 | 5000..=5099 | 5600..=6999)
    )
}

fn luhn(digits: &[u8]) -> bool {
    const DOUBLED: [u32; 10] = [0, 2, 4, 6, 8, 1, 3, 5, 7, 9];
    let mut sum = 0;
    for (index, digit) in digits.iter().rev().enumerate() {
        let digit = digit - b'0';
        sum += if index % 2 == 1 {
            DOUBLED[usize::from(digit)]
        } else {
            u32::from(digit)
        };
    }
    sum % 10 == 0
}
