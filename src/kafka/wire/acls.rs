//! The request that lists a cluster's ACLs.

use std::ops::RangeInclusive;

use kafka_protocol::messages::{ApiKey, DescribeAclsRequest, DescribeAclsResponse};

use super::frame::Frame;
use super::message::{Api, Body, Wire, text};
use crate::protocol::{Acl, KafkaError, Operation, Resource, ResourceType};

const ANY: i8 = 1;
const PREFIXED: i8 = 4;
const ALLOW: i8 = 3;

pub(crate) struct DescribeAcls {
    /// Only the entries of resources with this name, or all.
    pub name: Option<&'static str>,
}

impl Wire for DescribeAcls {
    /// Without the resources and operations that only brokers and tokens have.
    type Output = Vec<Acl>;

    fn api(&self) -> (Api, RangeInclusive<i16>) {
        (ApiKey::DescribeAcls.into(), 1..=3)
    }

    fn encode(&self, frame: &mut Frame) -> anyhow::Result<()> {
        let request = DescribeAclsRequest::default()
            .with_resource_type_filter(ANY)
            .with_resource_name_filter(self.name.map(text))
            .with_pattern_type_filter(ANY)
            .with_principal_filter(None)
            .with_host_filter(None)
            .with_operation(ANY)
            .with_permission_type(ANY);
        frame.put(&request)
    }

    fn decode(&self, mut body: Body) -> Result<Vec<Acl>, KafkaError> {
        let response: DescribeAclsResponse = body.parse()?;
        body.check(response.error_code)?;
        let mut acls = Vec::new();
        for listed in response.resources {
            let Some(kind) = ResourceType::from_repr(listed.resource_type) else { continue };
            let resource = Resource {
                kind,
                name: listed.resource_name.to_string(),
                is_prefix: listed.pattern_type == PREFIXED,
            };
            for entry in listed.acls {
                acls.extend(Operation::from_repr(entry.operation).map(|operation| Acl {
                    principal: entry.principal.to_string(),
                    host: entry.host.to_string(),
                    is_allowed: entry.permission_type == ALLOW,
                    resource: resource.clone(),
                    operation,
                }));
            }
        }
        Ok(acls)
    }
}
