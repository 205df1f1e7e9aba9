//! Whether two spellings name one unit. Nothing is converted.

/// The first of each is the one that the others become. Case and a plural are ignored in the longer ones.
const SYNONYMS: [&[&str]; 17] = [
    &["degree", "deg", "degree_north", "degrees_north", "degree_n", "degrees_n", "degreen", "degreesn"],
    &["degree", "degree_east", "degrees_east", "degree_e", "degrees_e", "degreee", "degreese"],
    &["hPa", "hectopascal", "mbar", "millibar", "mb"],
    &["Pa", "pascal"],
    &["K", "kelvin", "degk", "deg_k", "degree_k", "degrees_k"],
    &["degC", "degc", "deg_c", "celsius", "degree_c", "degrees_c", "degree_celsius", "degrees_celsius"],
    &["km", "kilometer", "kilometre"],
    &["m", "meter", "metre"],
    &["cm", "centimeter", "centimetre"],
    &["mm", "millimeter", "millimetre"],
    &["um", "µm", "μm", "micron", "micrometer", "micrometre"],
    &["d", "day"],
    &["h", "hr", "hour"],
    &["min", "minute"],
    &["s", "sec", "second"],
    &["V", "volt"],
    &["%", "percent"],
];

pub fn are_same_units(a: &str, b: &str) -> bool {
    a == b || factors(a) == factors(b)
}

/// `m s**-1`, `m s^-1` and `m/s` all give `m` and `s-1`.
fn factors(units: &str) -> Vec<String> {
    let units = units
        .replace("**", "")
        .replace('^', "")
        .replace("degrees ", "degrees_")
        .replace("degree ", "degree_");
    let mut factors = Vec::new();
    for (number, product) in units.split('/').enumerate() {
        for factor in product.split([' ', '*']).filter(|factor| !factor.is_empty()) {
            let name = factor.trim_end_matches(|c: char| c.is_ascii_digit()).trim_end_matches('-');
            let (name, power) = match factor[name.len()..].parse::<i32>() {
                Ok(power) if !name.is_empty() => (name, i64::from(power)),
                _ => (factor, 1),
            };
            factors.push(format!("{} {}", usual_name(name), if number == 0 { power } else { -power }));
        }
    }
    factors
}

fn usual_name(name: &str) -> &str {
    let lower = name.to_lowercase();
    let is_spelling = |known: &&str| {
        *known == name || (known.len() > 2 && (*known == lower || Some(*known) == lower.strip_suffix('s')))
    };
    SYNONYMS.iter().find(|spellings| spellings.iter().any(is_spelling)).map_or(name, |spellings| spellings[0])
}

#[cfg(test)]
mod tests {
    use super::are_same_units;

    #[test]
    fn spellings_agree_and_sizes_do_not() {
        let same = [
            ("millibars", "hPa"),
            ("m s**-1", "m/s"),
            ("Days", "day"),
            ("kg/m^2", "kg m-2"),
            (" K", "Kelvin"),
        ];
        let others =
            [("hours", "days"), ("hPa", "Pa"), ("mm", "Mm"), ("ms", "m"), ("m s", "m/s"), ("1", "100")];
        assert!(same.iter().all(|(a, b)| are_same_units(a, b)));
        assert!(!others.iter().any(|(a, b)| are_same_units(a, b)));
    }
}
