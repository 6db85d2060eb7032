"""Prefixes of S3, Google Cloud Storage and Azure Blob Storage. obstore loads on first use."""

from gridrun.snapshots.buckets.address import BucketAddress, ObjectInfo, is_bucket_url, locate
from gridrun.snapshots.buckets.bucket import Bucket
from gridrun.snapshots.buckets.credentials import credentials_of

__all__ = ["Bucket", "BucketAddress", "ObjectInfo", "credentials_of", "is_bucket_url", "locate"]
