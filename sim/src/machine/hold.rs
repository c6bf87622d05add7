//! Exported objects. Each has a sparse file for its contents, which its holders keep locked.

use super::{Account, Charge, Machine, Share, Tables, Usage, presence};
use crate::mapping::Mapping;
use crate::status::{Result, Status};
use std::fs::{self, File};
use std::os::fd::IntoRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::rc::Rc;

/// Nothing tells us when a descriptor is closed, so such shares would pile up until the table is
/// full.
const EXPORTS_BETWEEN_SWEEPS: u64 = 256;

/// This process's reference to an exported object.
pub struct Hold {
    pub share: Share,
    contents: Mapping,
    // Declared after the mapping, so that it runs once our own lock is gone.
    release: Release,
}

struct Release {
    account: Rc<Account>,
    id: u64,
}

impl Hold {
    /// Moves a charge to a new share, where it can outlive this process.
    pub fn export(charge: &mut Charge, bytes: u64, kind: u64) -> Result<Self> {
        let account = &charge.account;
        let mut tables = account.machine.store.lock();
        let id = tables.next_share_id();
        if id.is_multiple_of(EXPORTS_BETWEEN_SWEEPS) {
            account.machine.sweep_shares(&mut tables);
            tables.recount();
        }
        let path = account.machine.share_path(id);
        let file = File::create(&path)?;
        file.set_len(bytes)?;
        let share = Share {
            id,
            inode: file.metadata()?.ino(),
            creator: account.slot,
            place: charge.place.index(),
            usage: charge.usage,
            bound_to: 0,
            bytes,
            kind,
        };
        let contents = presence::hold_by_mapping(&path, 0, bytes)?;
        tables.add_share(share).ok_or(Status::OUT_OF_MEMORY)?;
        charge.usage = Usage::default();
        Ok(Self { share, contents, release: Release { account: account.clone(), id } })
    }

    pub fn by_id(account: &Rc<Account>, id: u64) -> Result<Self> {
        Self::find(account, |share| share.id == id)
    }

    pub fn by_descriptor(account: &Rc<Account>, descriptor: i32) -> Result<Self> {
        let mut status = std::mem::MaybeUninit::<libc::stat>::uninit();
        // SAFETY: `fstat` accepts any number, and has filled the buffer if it succeeds.
        let status = unsafe {
            (libc::fstat(descriptor, status.as_mut_ptr()) == 0).then(|| status.assume_init())
        };
        let device = fs::metadata(&account.machine.state_path)?.dev();
        let status = status.filter(|it| it.st_dev == device).ok_or(Status::INVALID_VALUE)?;
        Self::find(account, |share| share.inode == status.st_ino)
    }

    fn find(account: &Rc<Account>, wanted: impl Fn(&Share) -> bool) -> Result<Self> {
        let machine = &account.machine;
        let tables = machine.store.lock();
        let share = tables.shares().find(|it| wanted(it) && machine.is_kept(it));
        let share = *share.ok_or(Status::INVALID_VALUE)?;
        let contents = presence::hold_by_mapping(&machine.share_path(share.id), 0, share.bytes)?;
        Ok(Self { share, contents, release: Release { account: account.clone(), id: share.id } })
    }

    pub fn contents(&self) -> u64 {
        self.contents.start()
    }

    /// A descriptor for the program to own, which keeps the object alive wherever it travels.
    pub fn descriptor(&self) -> Result<i32> {
        let path = self.release.account.machine.share_path(self.share.id);
        Ok(presence::hold_by_descriptor(&path, 0)?.into_raw_fd())
    }

    /// Keeps this object alive for as long as the share `keeper` is held.
    pub fn bind_to(&self, keeper: Option<u64>) {
        if let Some(share) = self.release.account.machine.store.lock().share_mut(self.share.id) {
            share.bound_to = keeper.unwrap_or(0);
        }
    }
}

impl Drop for Release {
    /// Does not wait for a sweep, so that a pool has room to take the bytes back.
    fn drop(&mut self) {
        let machine = &self.account.machine;
        let mut tables = machine.store.lock();
        if tables.share_mut(self.id).is_some_and(|share| !machine.is_kept(share)) {
            machine.remove_share(&mut tables, self.id);
            tables.recount();
        }
    }
}

impl Machine {
    fn share_path(&self, id: u64) -> PathBuf {
        self.state_path.with_file_name(format!("share-{id}"))
    }

    fn is_kept(&self, share: &Share) -> bool {
        let is_held = |id| match presence::open(&self.share_path(id)) {
            Ok(file) => presence::is_held(&file, 0),
            Err(error) => error.kind() != std::io::ErrorKind::NotFound,
        };
        is_held(share.id) || (share.bound_to != 0 && is_held(share.bound_to))
    }

    fn remove_share(&self, tables: &mut Tables, id: u64) {
        tables.remove_share(id);
        // A file that stays costs disk space, and nothing else.
        let _ = fs::remove_file(self.share_path(id));
    }

    pub(super) fn sweep_shares(&self, tables: &mut Tables) {
        let gone: Vec<_> = tables.shares().filter(|it| !self.is_kept(it)).map(|it| it.id).collect();
        gone.into_iter().for_each(|id| self.remove_share(tables, id));
    }
}
