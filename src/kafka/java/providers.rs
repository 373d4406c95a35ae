//! The placeholders of Kafka's config providers, such as `${env:PASSWORD}`.

use std::collections::BTreeMap;

use regex::Regex;

const PROVIDERS: &str = "config.providers";
/// What Kafka's own providers are called by convention, as where a platform declares them elsewhere.
const USUAL_NAMES: [&str; 3] = ["env", "file", "dir"];

/// Fills in the variables of the environment, and refuses every other provider by its name.
pub(crate) fn resolve_providers(
    all: BTreeMap<String, String>,
) -> Result<BTreeMap<String, String>, String> {
    let placeholder = Regex::new(r"\$\{([\w.-]+):([^}]*)\}").expect("it is valid");
    let declared: Vec<_> =
        all.get(PROVIDERS).iter().flat_map(|list| list.split(',')).map(str::trim).collect();
    let mut resolved = BTreeMap::new();
    for (key, value) in all.iter().filter(|(key, _)| !key.starts_with(PROVIDERS)) {
        let mut filled = value.clone();
        for found in placeholder.captures_iter(value) {
            let (whole, [provider, variable]) = found.extract();
            let class = all.get(&format!("{PROVIDERS}.{provider}.class"));
            if class.map_or(provider == "env", |class| class.ends_with(".EnvVarConfigProvider")) {
                let text = std::env::var(variable)
                    .map_err(|error| format!("`{key}` needs `{variable}`: {error}"))?;
                filled = filled.replace(whole, &text);
            } else if declared.contains(&provider) || USUAL_NAMES.contains(&provider) {
                return Err(format!(
                    "`{key}` uses the config provider `{provider}`, and only Kafka's EnvVarConfigProvider is supported. Set it under `properties`, where `${{file:PATH}}` reads a file"
                ));
            }
        }
        resolved.insert(key.clone(), filled);
    }
    Ok(resolved)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn resolve(password: &str) -> Result<Vec<String>, String> {
        let properties = [
            ("config.providers", "variables, vault"),
            (
                "config.providers.variables.class",
                "org.apache.kafka.common.config.provider.EnvVarConfigProvider",
            ),
            ("sasl.password", password),
        ];
        let properties = properties.map(|(key, value)| (key.to_owned(), value.to_owned()));
        Ok(resolve_providers(properties.into())?.into_values().collect())
    }

    #[test]
    fn a_placeholder_is_filled_in_or_refused_and_never_sent() {
        let path = std::env::var("PATH").unwrap();
        assert_eq!(resolve("${env:PATH}+${variables:PATH}"), Ok(vec![format!("{path}+{path}")]));
        assert!(resolve("${env:NOT_SET_ANYWHERE}").unwrap_err().contains("`NOT_SET_ANYWHERE`"));
        assert!(resolve("${vault:a:b}").unwrap_err().contains("provider `vault`"));
        assert!(resolve("${file:/a:b}").unwrap_err().contains("provider `file`"));
        assert_eq!(resolve("odd${pass:word}"), Ok(vec!["odd${pass:word}".into()]));
    }
}
